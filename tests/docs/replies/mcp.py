from threadline.testing import call

script = [call("pay", account="Ada", amount=120), "I have paid Ada 120."]
