"""The judge of whether a memory outdates or restates an earlier one."""
