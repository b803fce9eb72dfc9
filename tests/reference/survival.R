# Kaplan-Meier curves, Cox's model and restricted means, plain and under logistic selection weights;
# and riskRegression's doubly robust risks. Run from this folder; the inputs are synthetic.
suppressMessages({library(survival); library(riskRegression); library(jsonlite)})
set.seed(15)
horizon <- 24
people <- function(n, age) data.frame(age = round(rnorm(n, age, 9), 1), male = rbinom(n, 1, 0.5))
target <- people(300, 64)
draw <- function(n, digits) {
  trial <- people(n, 60)
  trial$arm <- rbinom(n, 1, 0.5)
  event <- rweibull(n, 1.3, 24 * exp(with(trial, -0.04 * (age - 60) - 0.3 * male + 0.4 * arm)))
  lost <- pmin(runif(n, 20, 40), rexp(n, 0.012 * exp(0.04 * (trial$age - 60))))
  transform(trial, time = round(pmin(event, lost), digits), outcome = as.integer(event <= lost))
}
fits <- function(trial, weights) {
  trial <- transform(trial, w = weights, id = seq_along(time),
                     outcome = outcome * (time <= horizon), time = pmin(time, horizon))
  cox <- coxph(Surv(time, outcome) ~ arm, trial, weights = w, robust = TRUE, eps = 1e-11)
  # The residuals evaluate the call again, so it must hold the data themselves.
  km <- eval(bquote(survfit(Surv(time, outcome) ~ arm, .(trial), weights = w, id = id, robust = TRUE)))
  at <- summary(km, times = seq(2, horizon, 2))
  influence <- residuals(km, times = horizon, type = "rmst", weighted = TRUE)
  list(log_ratio = unname(coef(cox)), se = sqrt(c(vcov(cox))), survival = at$surv,
       survival_se = at$std.err, rmst = unname(summary(km, rmean = horizon)$table[, "rmean"]),
       rmst_se = unname(sqrt(c(tapply(influence^2, trial$arm, sum)))))
}
# Whole months give ties, and times of zero.
cases <- lapply(c(exact = 3, whole_months = 0), function(digits) {
  trial <- draw(400, digits)
  member <- rep(0:1, c(400, 300))
  e <- fitted(glm(member ~ ., binomial, rbind(trial[names(target)], target), epsilon = 1e-14))[1:400]
  list(trial = as.list(trial), unweighted = fits(trial, 1), logistic = fits(trial, e / (1 - e)))
})
trial <- transform(as.data.frame(cases$exact$trial), arm = factor(arm))
robust <- ate(event = coxph(Surv(time, outcome) ~ arm * (age + male), trial, x = TRUE),
              censor = coxph(Surv(time, outcome == 0) ~ arm * (age + male), trial, x = TRUE),
              treatment = glm(arm ~ age + male, binomial, trial),
              data = trial, times = horizon, cause = 1, estimator = "AIPTW", verbose = FALSE)
versions <- sapply(c("survival", "riskRegression"), function(p) format(packageVersion(p)), simplify = FALSE)
write_json(list(data = "synthetic", R = format(getRversion()), versions = versions,
                target = as.list(target), cases = cases,
                ate = list(risks = robust$meanRisk$estimate, difference = robust$diffRisk$estimate,
                           se = robust$diffRisk$se)),
           "survival.json", auto_unbox = TRUE, digits = NA)
