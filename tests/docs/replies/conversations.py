from threadline.testing import call

script = [call("transfer_to_billing"), call("which_order"), "A-1001 was charged once.", "You are Ada."]
