"""Every test of the contracts of a Queue, an Observer and a Presence, on PostgreSQL."""

from tests.integration import test_fairness_contract, test_observer_contract, test_queue_contract

ONLY_FOR_REDIS = {
    "test_a_job_id_need_not_be_text",  # the column holds nothing else
    "test_a_full_store_refuses_new_jobs_and_can_still_be_drained",  # a full disk takes no write
}
fair = test_fairness_contract.fair

for module in (test_queue_contract, test_observer_contract, test_fairness_contract):
    tests = {name: test for name, test in vars(module).items() if name.startswith("test_")}
    globals().update({name: test for name, test in tests.items() if name not in ONLY_FOR_REDIS})
