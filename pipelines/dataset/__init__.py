"""Training data: clips of talking faces, stored as Parquet. `docs/dataset.md` is the user's guide.

A clip is one face in a few seconds of one shot, with its audio, and is one row. A shard is a file of clips.

- Storage: `schema` has the columns, `store` the folder and its versions, and `source_index` the record of
  each video. `legacy` upgrades what older releases wrote.
- Writing: `build` turns a folder of videos into shards, and `curation` decides which frames are kept.
- Reading: `clips` decodes rows and `stream` feeds them to training. `subsets` selects one speaker's clips,
  and `lines` their transcribed speech. `overview` and `page` describe a dataset for `lipsync inspect`.
"""
