script = ["No, you were charged once."]
