"""The web console. It needs the `console` extra, so nothing imports it until it is asked for."""
