"""`lowlite diff`: the first layer where two engines, or two models, differ."""
