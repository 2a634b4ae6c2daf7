from threadline.testing import call

script = [
    '{"team": "billing"}',  # invalid, so it goes back for repair
    '{"team": "billing", "urgent": true}',
    "I am sorry about the mug.",
    call("invoice", number="A-1001"),
    "It is for a mug.",
    "Yes, a new mug is on its way.",
    "Hello. How can I help you today?",
    "Hello again.",
]
