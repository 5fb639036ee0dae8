"""How `pytest --rx-update` reaches the assertions, in this process and in those that it starts."""

UPDATE_VARIABLE = "RX_UPDATE_EXPECTED"
