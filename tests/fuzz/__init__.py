"""The differential tester. docs/testing.md describes it."""
