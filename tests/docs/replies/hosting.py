from threadline.testing import call

script = [call("balance", account="7"), "Your account holds 900."]
