"""The rules of a membership verdict, each a pure function of evidence."""
