"""From a schedule to code: lowering, and one emitter for each kind of hardware."""
