script = [
    "My pizza joke is too cheesy.",
    "Cheesy means both corny and covered in cheese.",
    "Want samosa? I could eat some more, sir.",
    "Samosa sounds like 'some more, sir'.",
]
