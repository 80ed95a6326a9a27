"""Each kind of model: how its rows become measurements. No sentence is made here."""
