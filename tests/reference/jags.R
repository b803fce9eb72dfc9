# Posterior moments of both stages on jags_studies.csv, with their Monte Carlo errors.
# Run from this folder: Rscript jags.R
suppressMessages(library(rjags))
d <- read.csv("jags_studies.csv")
d$male <- as.numeric(d$sex == "M")

run <- function(file, data, monitor, iterations, thin) {
  inits <- lapply(1:2, function(k) list(.RNG.name = "base::Mersenne-Twister", .RNG.seed = k))
  model <- jags.model(file, data, inits, n.chains = 2, quiet = TRUE)
  update(model, 2000, progress.bar = "none")
  do.call(rbind, coda.samples(model, monitor, iterations, thin, progress.bar = "none"))
}
moments <- function(draws) {
  error <- function(x) sd(x) / sqrt(effectiveSize(x))
  list(
    mean = I(unname(colMeans(draws))),
    sd = I(unname(apply(draws, 2, sd))),
    mean_error = I(unname(apply(draws, 2, error))),
    sd_error = I(unname(apply(draws, 2, function(x) error((x - mean(x))^2) / (2 * sd(x)))))
  )
}

# Coefficients arm by arm (intercept at the study's means, then slopes), in natural units.
first_stage <- function(name, covariates, second) {
  s <- d[d$study == name, ]
  x <- scale(s[covariates])
  others <- sort(unique(s$arm))[-1]
  treated <- sapply(others, function(arm) s$arm == arm) * 1
  shrunk <- do.call(cbind, lapply(others, function(arm) x * (s$arm == arm)))
  free <- cbind(1, x, treated)
  data <- list(y = c(scale(s$outcome)), free = free, shrunk = shrunk, n = nrow(s),
               p = ncol(free), q = ncol(shrunk), second = as.numeric(second))
  draws <- run("jags_first_stage.jags", data, c("beta", "gamma", "sigma"), 40000, 2)
  p <- length(covariates)
  order <- c(1:(p + 1), sapply(seq_along(others), function(a) c(p + 1 + a, ncol(free) + (a - 1) * p + 1:p)))
  theta <- sweep(draws[, order], 2, sd(s$outcome) / c(1, attr(x, "scaled:scale")) * rep(1, length(order)), "*")
  theta[, 1] <- theta[, 1] + mean(s$outcome)
  c(list(study = name, covariates = I(sub("male", "sex", covariates)),
         fit = if (second) "lasso_second" else "lasso", correlation = unname(cor(theta)),
         residual_variance = mean(draws[, "sigma"]^2) * var(s$outcome)), moments(theta))
}

population_sd <- function(x) sqrt(mean((x - mean(x))^2))
centre <- colMeans(d[c("age", "male")])
spread <- sapply(d[c("age", "male")], population_sd)
unit <- population_sd(d$outcome - ave(d$outcome, d$study))
d$y <- (d$outcome - mean(d$outcome)) / unit
z <- cbind(1, scale(d[c("age", "male")], centre, spread))
studies <- sort(unique(d$study))
arms <- unique(d[c("study", "arm")])
y <- matrix(0, nrow(arms), 3)
precision <- array(0, c(nrow(arms), 3, 3))
rss <- df <- setNames(numeric(length(studies)), studies)
for (a in seq_len(nrow(arms))) {
  inside <- d$study == arms$study[a]
  fits <- lapply(split(which(inside), d$arm[inside]), function(rows) lm(d$y[rows] ~ 0 + z[rows, ]))
  variance <- sum(sapply(fits, deviance)) / (sum(sapply(fits, df.residual)) - 3)
  rss[arms$study[a]] <- sum(sapply(fits, deviance))
  df[arms$study[a]] <- sum(sapply(fits, df.residual))
  y[a, ] <- coef(fits[[arms$arm[a]]])
  precision[a, , ] <- crossprod(z[inside & d$arm == arms$arm[a], ]) / variance
}

# By default, each study's variance is drawn towards that of its design.
by_design <- function(x) ave(x, startsWith(studies, "registry"), FUN = sum)
shared <- by_design(rss) / (by_design(df) - 3)
moderated <- (rss + 200 * shared) / (df - 3 * df / by_design(df) + 200)
gain <- (rss / (df - 3) / moderated)[arms$study]

# The rows of model.coefficients: intercepts at zero, in natural units.
natural <- function(draws, names) {
  slopes <- sweep(draws[, names[2:3]], 2, spread, "/")
  unit * cbind(draws[, names[1]] - slopes %*% centre, slopes)
}
second_stage <- function(on, alike = 0) {
  data <- list(
    y = y, precision = precision * unname(gain)^alike, alike = alike,
    A = nrow(arms), J = length(studies), on = on,
    study = match(arms$study, studies), arm = match(arms$arm, c("A", "B", "C")),
    registry = as.numeric(startsWith(studies, "registry")),
    share = unclass(prop.table(table(d$study, d$arm), 1)),
    scale = c(0.35, 0.07, 0.15, 0.5, 0.07, 0.15)
  )
  draws <- run("jags_second_stage.jags", data, c("theta", "baseline", "tau"), 150000, 5)
  model <- function(first) {
    rows <- lapply(list(first, "theta[2,%d]", "theta[3,%d]"), function(row) natural(draws, sprintf(row, 1:3)))
    rows[[1]][, 1] <- rows[[1]][, 1] + mean(d$outcome)
    moments(do.call(cbind, rows))
  }
  tau <- unit * draws[, sprintf("tau[%d]", which(on == 1)), drop = FALSE]
  list(new_setting = model("theta[1,%d]"), registry_1 = model("baseline[1,%d]"),
       tau_median = I(unname(apply(tau, 2, median))))
}

jsonlite::write_json(
  list(
    versions = list(R = as.character(getRversion()), JAGS = as.character(jags.version()),
                    rjags = as.character(packageVersion("rjags"))),
    first_stage = list(
      first_stage("registry 1", c("age", "male"), FALSE),
      first_stage("registry 1", c("age", "male"), TRUE),
      first_stage("trial 3", c("age", "male"), FALSE),
      first_stage("trial 1", "age", FALSE)
    ),
    treatment = second_stage(c(0, 0, 1, 0, 0, 0)),
    full = second_stage(c(1, 1, 1, 0, 1, 0)),
    hierarchical = second_stage(c(1, 1, 1, 1, 0, 1), alike = 1),
    hierarchical_as_published = second_stage(c(1, 1, 1, 1, 0, 1))
  ),
  "jags.json", digits = 6, auto_unbox = TRUE, pretty = TRUE
)
