"""The files that labelling tools export. `matcli.datasets.exports` lists them as manifests, and `open_mask` draws them.

recognition    telling such a file from others by its start; the only module that a plain manifest or folder loads
reading        `read_annotations`, which hands a file to the reader of its format
records        `Annotation` and `Region`: what every reader returns
coco, cvat, label_studio, labelme, voc, label_tables
               one reader for each format
bitmaps        decoding run-length and PNG masks
references     the `mask` cell that names one photo's outlines in a file
sizes          checking the size that they were drawn at
drawing        those outlines as a `Mask`
mask_legends   the classes of an export's mask pictures
"""
