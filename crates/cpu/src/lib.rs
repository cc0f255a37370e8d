//! Turns primfuse's loops into vector machine code and runs it.
