"""The audit of an unlearning method: `audit` trains and judges, and `attack` judges saved evidence."""
