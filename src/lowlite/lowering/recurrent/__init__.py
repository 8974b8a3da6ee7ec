"""LSTM, RNN and SVDF layers."""
