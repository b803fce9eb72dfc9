"""What both reports share: the works cited, and a few turns of phrase."""

from collections.abc import Iterable

from trialbridge import __version__
from trialbridge.core import level_label, series
from trialbridge.data.options import Options
from trialbridge.report.numbers import exact
from trialbridge.report.page import Block, Heading, Items

WORKS = {
    "altman": "Altman DG. Confidence intervals for the number needed to treat. BMJ "
    "1998;317:1309–1312.",
    "bang": "Bang H, Robins JM. Doubly robust estimation in missing data and causal inference "
    "models. Biometrics 2005;61:962–973.",
    "bart": "Chipman HA, George EI, McCulloch RE. BART: Bayesian additive regression trees. "
    "Ann Appl Stat 2010;4:266–298.",
    "boosting": "McCaffrey DF, Ridgeway G, Morral AR. Propensity score estimation with boosted "
    "regression for evaluating causal effects in observational studies. Psychol Methods "
    "2004;9:403–425.",
    "bucher": "Bucher HC, Guyatt GH, Griffith LE, Walter SD. The results of direct and indirect "
    "treatment comparisons in meta-analysis of randomized controlled trials. J Clin Epidemiol "
    "1997;50:683–691.",
    "censoring": "Robins JM, Finkelstein DM. Correcting for noncompliance and dependent censoring "
    "in an AIDS clinical trial with inverse probability of censoring weighted (IPCW) log-rank "
    "tests. Biometrics 2000;56:779–788.",
    "cox": "Cox DR. Regression models and life-tables. J R Stat Soc B 1972;34:187–220.",
    "dersimonian": "DerSimonian R, Laird N. Meta-analysis in clinical trials. Control Clin Trials "
    "1986;7:177–188.",
    "entropy": "Hainmueller J. Entropy balancing for causal effects: a multivariate reweighting "
    "method to produce balanced samples in observational studies. Polit Anal 2012;20:25–46.",
    "hong": "Hong H, Liu L, Stuart EA. Estimating target population treatment effects in "
    "meta-analysis with individual participant-level data. Stat Methods Med Res 2025. "
    "doi:10.1177/09622802241307642.",
    "i2": "Higgins JPT, Thompson SG. Quantifying heterogeneity in a meta-analysis. Stat Med "
    "2002;21:1539–1558.",
    "kaplan": "Kaplan EL, Meier P. Nonparametric estimation from incomplete observations. J Am "
    "Stat Assoc 1958;53:457–481.",
    "kish": "Kish L. Survey Sampling. New York: Wiley; 1965.",
    "knapp": "Knapp G, Hartung J. Improved tests for a random effects meta-regression with a "
    "single covariate. Stat Med 2003;22:2693–2710.",
    "lasso": "Park T, Casella G. The Bayesian lasso. J Am Stat Assoc 2008;103:681–686.",
    "liang": "Liang KY, Zeger SL. Longitudinal data analysis using generalized linear models. "
    "Biometrika 1986;73:13–22.",
    "maic": "Signorovitch JE, Wu EQ, Yu AP, et al. Comparative effectiveness without head-to-head "
    "trials: a method for matching-adjusted indirect comparisons applied to psoriasis treatment "
    "with adalimumab or etanercept. Pharmacoeconomics 2010;28:935–945.",
    "mantel": "Mantel N, Haenszel W. Statistical aspects of the analysis of data from "
    "retrospective studies of disease. J Natl Cancer Inst 1959;22:719–748.",
    "median": "Brookmeyer R, Crowley J. A confidence interval for the median survival time. "
    "Biometrics 1982;38:29–41.",
    "mice": "van Buuren S, Groothuis-Oudshoorn K. mice: multivariate imputation by chained "
    "equations in R. J Stat Softw 2011;45(3):1–67.",
    "multilevel": "Phillippo DM, Dias S, Ades AE, et al. Multilevel network meta-regression for "
    "population-adjusted treatment comparisons. J R Stat Soc A 2020;183:1189–1210.",
    "prediction": "Riley RD, Higgins JPT, Deeks JJ. Interpretation of random effects "
    "meta-analyses. BMJ 2011;342:d549.",
    "profile": "Viechtbauer W. Confidence intervals for the amount of heterogeneity in "
    "meta-analysis. Stat Med 2007;26:37–52.",
    "proportional": "Grambsch PM, Therneau TM. Proportional hazards tests and diagnostics based on "
    "weighted residuals. Biometrika 1994;81:515–526.",
    "rover": "Röver C, Bender R, Dias S, et al. On weakly informative prior distributions for the "
    "heterogeneity parameter in Bayesian random-effects meta-analysis. Res Synth Methods "
    "2021;12:448–474.",
    "rubin": "Rubin DB. Multiple Imputation for Nonresponse in Surveys. New York: Wiley; 1987.",
    "seo": "Seo M, Debray TPA, Ruffieux Y, et al. Combining individual patient data from "
    "randomized and non-randomized studies to predict real-world effectiveness of interventions. "
    "Stat Methods Med Res 2022. doi:10.1177/09622802221090759.",
    "splitting": "White IR. Network meta-analysis. Stata J 2015;15:951–985.",
    "superlearner": "van der Laan MJ, Polley EC, Hubbard AE. Super learner. Stat Appl Genet Mol "
    "Biol 2007;6:Article 25.",
    "tmle": "van der Laan MJ, Rubin D. Targeted maximum likelihood learning. Int J Biostat "
    "2006;2:Article 11.",
    "tsiatis": "Tsiatis AA, Davidian M, Zhang M, Lu X. Covariate adjustment for two-sample "
    "treatment comparisons in randomized clinical trials: a principled yet flexible approach. Stat "
    "Med 2008;27:4658–4677.",
    "white": "White IR, Higgins JPT, Wood AM. Allowing for uncertainty due to missing data in "
    "meta-analysis, part 1: two-stage methods. Stat Med 2008;27:711–727.",
}


class Citations:
    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def __call__(self, key: str) -> str:
        return f"[{self._numbers.setdefault(key, len(self._numbers) + 1)}]"

    __getitem__ = __call__  # For templates.

    def blocks(self) -> list[Block]:
        return [Heading("References"), Items([WORKS[key] for key in self._numbers], numbered=True)]


def in_unit(unit: str | None) -> str:
    return f" ({unit})" if unit else ""


def in_unit_of(column: str | None, options: Options) -> str:
    return in_unit(options.unit_of(str(column)))


def low_then_high(favours: tuple[str, str], better: str | None) -> tuple[str, str] | None:
    """What each end of an axis favours, from what it would if lower were better."""
    return {"lower": favours, "higher": favours[::-1], None: None}[better]


def closing(options: Options) -> str:
    level = level_label(options.level)
    return f"Intervals are at the {level} level. The analysis used trialbridge {__version__}."


def labelled(columns: Iterable[str], options: Options) -> str:
    return series(map(options.label_of, columns))


def covariate_list(used: Iterable[str], options: Options) -> str:
    """With the form of any covariate that is not a line or plain categories."""
    names = []
    for column in used:
        declared, name = options.variables.get(column), options.label_of(column)
        if declared and declared.knots:
            knots = ", ".join(f"{exact(knot)}" for knot in declared.knots)
            name += f" (a natural spline with knots at {knots})"
        elif declared and declared.bands:
            name += f" (in bands cut at {', '.join(f'{exact(edge)}' for edge in declared.bands)})"
        names.append(name)
    return series(names)
