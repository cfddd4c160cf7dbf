"""What an ensemble predicts: forecasts of actions, press responses and sloppiness."""
