"""What to do about low precision: threshold, cascade, plan and prevalence."""
