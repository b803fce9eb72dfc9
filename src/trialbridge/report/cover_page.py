"""The plain-language page that goes with each exported file, for the data custodian."""

from typing import Any

from trialbridge.core import Stored, bullets, count
from trialbridge.core.text import wrapped

PURPOSE = {
    "transport-summary": "what one trial says of a treatment's effect in a target population",
    "target-summary": "the make-up of a target population",
    "develop-summary": "regressions of the outcome on treatment and covariates in one study",
    "develop-scores": "how well some prediction models fit one study",
    "model-scores": "how well one finished prediction model fits one study",
    "model": "a prediction model whose baseline was fitted to this site's patients",
}
# For the files that hold no regression of the site's own.
CHECKED = {
    "model-scores": "each arm was checked to hold at least {least}, as were those with and without "
    "any event, if there are some, and neither outcomes nor predictions to be dominated by fewer",
    "model": "each arm, and the patients with any event, were checked to number at least {least}, "
    "and each variable not to be dominated by fewer. A smaller category was kept out of every sum "
    "that the file tells",
}
OF_A_MODEL = {
    "target": "The names of this site's studies.",
    "estimates": "The coefficients. Only the baseline, and one factor for all the prognostic "
    "slopes, were fitted here.",
    "covariance": "The coefficients' uncertainty. Weighted means of this site's covariates in each "
    "arm, and their covariances with the prediction, follow from it.",
    "setting_covariance": "The coefficients' spread between settings, which tells the same.",
    "unconfounded_covariance": "That spread again, less a registry's confounding.",
    "residual_variance": "The variance of a measured outcome about its prediction here.",
    "timing": "The twelve intervals of time, and how many of them follow-up covers.",
    "recalibrations": "The studies' names and a fingerprint of each one's totals; the number of "
    "patients; the shift and the slope, with their standard errors; and the remarks below.",
    "evidence": "A fingerprint of the coefficients.",
}
# A test checks that every key of every exported kind is explained here.
MEANING = {
    "study": "The study's name.",
    "settings": "The analysis' settings, as in the plan.",
    "source": "Whether the target is a sample, a survey or a published table.",
    "encoding": "The covariates' names and categories, as in the plan.",
    "features": "The names of the covariates and their categories.",
    "description": "Numbers of people in each arm and category, at each step of the preparation "
    "and with missing values; each covariate's mean, SD and coarsely rounded quantiles; the "
    "outcome's mean and SD, or its two values; for a time to an event, each arm's numbers of "
    "events and at risk in twelve equal intervals; `tallies`, each arm's total events and "
    "exposure or its patients at each level; `clusters`, each arm's number of them; and the "
    "recodes and unit factors that were applied.",
    "notes": "Remarks on the analysis, by code, with whatever was merged or left out. They are "
    "given in words below.",
    "release": "The earlier release of trialbridge that made the summary.",
    "target_means": "The means of the target population's covariates.",
    "covariance": "How the covariates vary together, over all patients.",
    "comparisons": "For each treatment and method: the estimated effect and each arm's mean "
    "outcome, with their variances and their slopes on the covariates; how closely weighting "
    "matched the target; rounded shares of the target outside the trial's range; and, for BART, "
    "simulated values of the average effect and of the residual SD. For a time to an event, "
    "`scales` has those estimates as hazards, restricted mean times and risks, and `curves` has "
    "each arm's survival, with its variance and its spread over the target, at the ends of twelve "
    "equal intervals. A weighted curve is smoothed over intervals with few events, and an arm "
    "with few events has its restricted mean from the intervals alone. For ordered levels, "
    "`scales` has the estimates as odds, win probabilities and mean levels, and `curves` has each "
    "arm's share above each level. Each estimate's `df` is its degrees of freedom. Where outcomes "
    "are missing, `missing` has each arm's weighted share of such patients (`shares`), their mean "
    "predicted outcome (`expected`) and the treated ones' without the treatment's effect "
    "(`reference`); where they are too few, those means are of the whole arm. `events` has "
    "each arm's number of them, `arm_ess` its effective size, and `weight_bins` the numbers of "
    "patients in a few wide ranges of weight.",
    "subgroups": "For each level of the covariates that the plan names: the same effects and arms' "
    "means among the patients of that level, and the sampling error of that part of the target.",
    "joint_arms": "For each method: all the arms' mean outcomes, rates, mean levels or risks by "
    "the horizon, and their covariance.",
    "modifiers": "The covariates on which the trial was matched to a published study.",
    "single_arms": "Each arm's mean outcome, weighted or regressed to each arm of a published "
    "study, with its variance and effective sample size.",
    "moments": "For the network: each arm's size, and the means and covariances of its outcome and "
    "covariates, with the squares, products and curves of covariates where the arm is large "
    "enough; corrections for a binary outcome and for missing values; and each covariate's "
    "rounded skewness. For a time to an event, `hazards` has each arm's events and total time at "
    "risk in twelve equal intervals; slopes on the covariates; and the smoothed means, and the "
    "covariance, of the covariates of those at risk. Where few patients leave in an interval, they "
    "count as leaving at its middle. For ordered levels, `above` has each arm's share above each. "
    "An arm's `effective_size` allows for dropout, clusters and overdispersion, and `df` is a "
    "cluster trial's degrees of freedom.",
    "from_study": "The study whose patients are the target.",
    "columns": "For the network: the means of the covariates' squares, products and curves.",
    "skewness": "Each covariate's skewness, coarsely rounded.",
    "correlations": "The correlations between the covariates.",
    "arms": "The sizes and baseline table of the published study's arms, as printed.",
    "means": "The covariates' means, once for each imputation of missing values.",
    "sds": "The covariates' standard deviations.",
    "covariance_of_means": "The sampling error of those means.",
    "effective_size": "The size of a simple random sample that would be as precise.",
    "df": "The number of people, or of a survey's clusters, less the number of strata.",
    "categories": "The share of people in each category.",
    "first_stage": "Regression coefficients and their covariance; the mean and variance of the "
    "outcome; each arm's size, covariate means and covariance, share of the residual variation, "
    "and rounded, widened range for each covariate; and, coarsely rounded, how far dropout moved "
    "the covariates' means. `merges` names the categories and levels that are counted as another, "
    "but not how many patients they have.",
    "without": "The same regressions with each clinic or region, or a group of them, left out in "
    "turn.",
    "evidence": "A fingerprint of the summaries from which the models were made.",
    "design": "Whether treatment was randomised.",
    "model": "A fingerprint of the model that was scored.",
    "format_1": "Whether these scores were first written in format 1.",
    "quadratic": "The slope and curvature of the study's likelihood at the "
    "pooled model, written as regression coefficients and their covariance; and the point and the "
    "earlier coefficients that came with the models.",
    "validations": "For each model and arm: means and covariances of outcomes and predictions; "
    "each measure's standard error; their means, and differences between arms, in groups of "
    "patients with similar predictions, merged until each hides its patients; and rounded "
    "quantiles of the predicted benefit.",
}


def cover_page(record: Stored, file_name: str, min_cell: int) -> str:
    fields = record.model_dump(mode="json", exclude_none=True)
    parts = [
        f"What {file_name} holds",
        wrapped(
            f"It is a text file that describes {PURPOSE[record.KIND]}. It holds "
            f"{count(_numbers(fields), 'number')}, under these headings:"
        ),
        bullets(f"{key}: {meaning}" for key, meaning in _meanings(record.KIND, fields).items()),
        bullets(map(str, getattr(record, "notes", ()))),
        wrapped(
            "It holds no patient's row, identifier, time, weight, prediction or residual, no exact "
            "minimum or maximum, and no path on this computer."
        ),
        wrapped(
            "Before it was written, and after any merging that the list for your approval names, "
            "each category in each arm was checked to hold either nobody "
            f"or at least {count(min_cell, 'patient')}, each variable not to be dominated by "
            "fewer, and each model to have at most a third as many parameters as patients. Smaller "
            "counts that a reader could work out, such as those of two categories together, are "
            "listed for your approval in a file beside the plan, which stays at the site."
        ),
    ]
    if checked := CHECKED.get(record.KIND):
        parts[-1] = wrapped(
            f"Before it was written, {checked.format(least=count(min_cell, 'patient'))}. Anything "
            "for your approval is listed in a file beside the plan, which stays at the site."
        )
    return "\n\n".join(filter(None, parts)) + "\n"


def _meanings(kind: str, fields: dict[str, Any]) -> dict[str, str]:
    if kind != "model":
        return {key: MEANING[key] for key, value in fields.items() if value != []}
    rest = ", ".join(key for key in fields if key not in OF_A_MODEL)
    own = {key: meaning for key, meaning in OF_A_MODEL.items() if key in fields}
    return own | {rest: "As in the model that came to the site."}


def _numbers(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_numbers, value.values() if isinstance(value, dict) else value))
    return type(value) in (int, float)
