"""What every layer shares: errors, the Block, the linear model and the compiler set-up."""
