# Scores of predicted risks under censoring, and Cox's fit, on synthetic patients with tied times.
# Run from this folder: Rscript censored_scores.R
suppressMessages({library(survival); library(riskRegression); library(prodlim); library(jsonlite)})
set.seed(1)
n <- 540
d <- data.frame(study = rep(c("A", "B", "C"), each = n / 3), arm = rep(0:1, n / 2), x = round(rnorm(n), 1))
event <- 12 * (rexp(n) / exp(0.6 * d$x - 0.5 * d$arm + 0.3 * (d$study == "B")))^0.8
lost <- runif(n, 0, 30)
d$time <- round(pmin(event, lost) * 4) / 4
d$status <- as.numeric(event <= lost)
# Score takes a patient who is censored just when the risk is scored as unknown, and we do not.
d$time <- d$time + 0.01 * (d$status == 0 & d$time %in% c(4, 12))
d$risk <- round(plogis(-0.3 + 0.7 * d$x), 3)

scores <- lapply(c(4, 12), function(time) {
  brier <- Score(list(d$risk), Hist(time, status) ~ 1, d, times = time, metrics = "brier",
                 cens.model = "km", null.model = FALSE, se.fit = FALSE)$Brier$score$Brier
  censoring <- prodlim(Hist(time, status) ~ 1, d, reverse = TRUE)
  staying <- stepfun(censoring$time, c(1, censoring$surv))
  y <- d$status * (d$time <= time)
  w <- (y == 1 | d$time > time) / staying(ifelse(y == 1, d$time - 1e-6, time))
  eta <- qlogis(d$risk)
  list(time = time, brier = brier,
       risk = 1 - summary(survfit(Surv(time, status) ~ 1, d), times = time)$surv,
       concordance = concordance(Surv(time, status) ~ risk, d, reverse = TRUE, ymax = time)$concordance,
       calibration_intercept = coef(glm(y ~ offset(eta), quasibinomial, weights = w))[[1]],
       calibration_slope = coef(glm(y ~ eta, quasibinomial, weights = w))[[2]])
})
cox <- coxph(Surv(pmin(time, 12), status * (time <= 12)) ~ arm + x + strata(study), d)
write_json(list(rows = as.list(d), scores = scores, cox = list(estimate = coef(cox), se = sqrt(diag(vcov(cox))))),
           "censored_scores.json", digits = 12, auto_unbox = TRUE)
