"""How the names of slides end, in lower case."""

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff")
MIRAX_SUFFIX = ".mrxs"
DICOM_SUFFIXES = (".dcm", ".dicom")
HAMAMATSU_INDEX_SUFFIXES = (".vms", ".vmu")
SLIDE_SUFFIXES = (
    *(".svs", ".ndpi", ".scn", ".bif", ".czi", ".svslide", ".avs"),
    MIRAX_SUFFIX,
    *DICOM_SUFFIXES,
    *HAMAMATSU_INDEX_SUFFIXES,
    *TIFF_SUFFIXES,
    *PICTURE_SUFFIXES,
)
