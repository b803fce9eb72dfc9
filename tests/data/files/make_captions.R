# Writes captions.rds: a synthetic trial with labels and units, as haven and Hmisc attach them.
set.seed(1)
draw <- function() round(rnorm(40, 50, 5), 1)
trial <- data.frame(study = "S", arm = c("A", "B"), age = draw(), weight = draw())
trial$age <- structure(trial$age, label = "\u00c2ge", units = "years", class = c("labelled", "numeric"))
attr(trial$weight, "label") <- "Weight (kg)"
attr(trial$arm, "label") <- list("not", "text")
trial$outcome <- as.difftime(draw(), units = "days")
saveRDS(trial, "captions.rds")
