"""The layout stage: makes one trace of all the ranks of a run. docs/many-ranks.md gives the rules.

`plan.infer_plan` decides how two runs' pieces fit together, `execution.execute` builds the joined
traces from that plan, and `description.describe_layout` puts it into the result's words.
"""
