from threadline.testing import call

script = [call("transfer_to_billing"), "I'll look into that charge."]
