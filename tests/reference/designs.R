# Rates with a sandwich variance, a proportional-odds fit, and a cluster trial's effect.
# Run from this folder; the inputs are synthetic and drawn here.
suppressMessages({library(MASS); library(sandwich); library(survey); library(survival); library(jsonlite)})
set.seed(16)
sizes <- sample(5:40, 14)
n <- sum(sizes)
trial <- data.frame(school = rep(seq_along(sizes), sizes), age = round(rnorm(n, 50, 10), 1),
                    years = round(runif(n, 0.2, 2), 2))
trial$arm <- trial$school %% 2
eta <- with(trial, 0.03 * (age - 50) - 0.4 * arm + rnorm(14, 0, 0.3)[school])
trial$count <- rnbinom(n, 1, mu = trial$years * exp(eta))
trial$level <- findInterval(eta + rlogis(n), c(-1, 0, 1.5))
trial$score <- round(eta + rnorm(n), 3)
trial$time <- round(rexp(n, exp(eta)), 3)
effect <- function(fit, covariance) list(estimate = coef(fit)[["arm"]], se = sqrt(covariance["arm", "arm"]))
rates <- glm(count ~ arm + offset(log(years)), poisson, trial, epsilon = 1e-14)
levels <- polr(factor(level) ~ arm, trial, Hess = TRUE, control = list(reltol = 1e-15))
design <- svydesign(ids = ~school, weights = ~1, data = trial)
means <- svyglm(score ~ arm, design)
odds <- svyglm(I(score > 0) ~ arm, design, family = quasibinomial, epsilon = 1e-14)
plain <- lm(score ~ arm, trial)
cox <- coxph(Surv(pmin(time, 1), time <= 1) ~ arm, trial, cluster = school, eps = 1e-11)
wins <- with(trial, wilcox.test(level[arm == 1], level[arm == 0], exact = FALSE)$statistic / prod(table(arm)))
packages <- c("MASS", "sandwich", "survey", "survival")
write_json(list(data = "synthetic", R = format(getRversion()),
                versions = sapply(packages, function(p) format(packageVersion(p)), simplify = FALSE),
                trial = as.list(trial), rates = effect(rates, sandwich(rates)),
                levels = effect(levels, sandwich(levels)), wins = unname(wins),
                means = effect(means, vcov(means)), odds = effect(odds, vcov(odds)),
                cr2 = effect(plain, vcovCL(plain, ~school, type = "HC2")), cox = effect(cox, vcov(cox))),
           "designs.json", auto_unbox = TRUE, digits = NA)
