# Standard errors of measures of prediction, and their pooling, on censored_scores.R's patients.
# Run from this folder: Rscript measures.R
suppressMessages({library(survival); library(riskRegression); library(metafor); library(jsonlite)})
d <- as.data.frame(read_json("censored_scores.json", simplifyVector = TRUE)$rows)
d$y <- d$status * (d$time <= 12)
scores <- Score(list(d$risk), y ~ 1, d, null.model = FALSE)
harrell <- concordance(Surv(time, status) ~ risk, d, reverse = TRUE, ymax = 12)

auc <- c(0.62, 0.71, 0.80, 0.66, 0.75, 0.58)
se <- c(0.030, 0.022, 0.018, 0.041, 0.027, 0.035)
fit <- rma(qlogis(auc), sei = se / auc / (1 - auc), method = "REML", test = "knha", control = list(threshold = 1e-12))
plain <- update(fit, test = "z")
new <- predict(plain, transf = plogis, pi.type = "Riley")
write_json(list(auc = c(scores$AUC$score$AUC, scores$AUC$score$se),
                concordance = c(harrell$concordance, sqrt(harrell$var)),
                studies = list(auc = auc, se = se),
                pooled = c(plogis(c(coef(fit), fit$ci.lb, fit$ci.ub)), new$pi.lb, new$pi.ub, sqrt(fit$tau2))),
           "measures.json", digits = 12, auto_unbox = TRUE)
