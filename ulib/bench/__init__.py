"""`ulib bench`: each workload beside the field's usual practice and the best simple alternative."""
