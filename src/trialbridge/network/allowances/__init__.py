"""What a study's regression allows for: missing outcomes, overdispersion and clusters."""
