//! Losses with a margin between classes.
