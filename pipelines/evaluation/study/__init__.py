"""A blinded viewer study of an evaluation's dubs.

`selection` chooses the pairs. `key` gives each clip a random name, and keeps the names' meaning beside the
evaluation. `folder` writes the clips and a static page, on which viewers rate them and export a JSON file.
`exports` validates those files, and `tally` unblinds and averages them.
"""
