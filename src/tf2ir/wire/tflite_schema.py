"""The numbers of TFLite's schema: its ops, its dtypes, and the options of the ops that are read or written."""

import math
from typing import NamedTuple

IDENTIFIER, VERSION = b"TFL3", 3

BUILTIN_OPS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
    FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC
    LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH
    SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM
    ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE
    TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK
    LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL
    FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL
    REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND
    HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS
    HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE
    ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU
    DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2
    UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE
    STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
    STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE
    STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG
    STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT
    STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT
    STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
    STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE
    STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE
""".split()  # noqa: SIM905

DTYPES = """
    float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource variant uint32
    uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2
""".split()  # noqa: SIM905

ENUMS = {
    "padding": ["SAME", "VALID"],
    "activation": ["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"],
    "mode": ["REFLECT", "SYMMETRIC"],
    **dict.fromkeys(("bias_type", "output_type"), DTYPES),
}
"""The options that are enums, by their names."""

LIMITS = {"NONE": (-math.inf, math.inf), "RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
"""The range to which each fused activation clamps."""

SECOND_UNION = 256
"""Added to the number of a kind of options in `builtin_options_2`."""


class Field(NamedTuple):
    name: str
    code: str
    """A code of `struct`. A `*` before it makes a vector, and `s` is text."""
    default: int
    is_redundant: bool
    """It changes nothing in LiteRT, or repeats what the tensors say."""


def _field(text: str) -> Field:
    """Parse `name:code=default`, where the code is that of an enum or an int32 if it is left out."""
    name, _, form = text.removeprefix("-").partition(":")
    code, _, default = (form or ("b" if name in ENUMS else "i")).partition("=")
    return Field(name, code, int(default or 0), text.startswith("-"))


# For each op, the number of its kind of options, and their fields in the order of their slots. `-` marks the redundant.
_SLIDING = "padding stride_w stride_h"
_CELL = "activation cell_clip:f projection_clip:f"
OPTIONS = {
    op: (kind, list(map(_field, fields.split())))
    for ops, (kind, fields) in {
        "CONV_2D": (1, f"{_SLIDING} activation dilation_w:i=1 dilation_h:i=1 bias_type"),
        "DEPTHWISE_CONV_2D": (2, f"{_SLIDING} -depth_multiplier activation dilation_w:i=1 dilation_h:i=1"),
        "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": (5, f"{_SLIDING} filter_w filter_h activation"),
        "SVDF": (6, "rank activation asymmetric:?"),
        "RNN": (7, "activation asymmetric:?"),
        "FULLY_CONNECTED": (8, "activation weights_format:b keep_num_dims:? asymmetric:? bias_type"),
        "SOFTMAX": (9, "beta:f"),
        "CONCATENATION": (10, "axis activation"),
        "ADD": (11, "activation pot_scale:?=1"),
        "L2_NORMALIZATION": (12, "activation"),
        "LOCAL_RESPONSE_NORMALIZATION": (13, "radius bias:f alpha:f beta:f"),
        "LSTM": (14, f"{_CELL} kernel_type:b asymmetric:?"),
        "RESIZE_BILINEAR": (15, "- - align_corners:? half_pixel_centers:?"),
        "RESHAPE": (17, "new_shape:*i"),
        "SPACE_TO_DEPTH": (19, "block_size"),
        "MUL": (21, "activation"),
        "GATHER": (23, "axis batch_dims"),
        "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL": (27, "keep_dims:?"),
        "SUB": (28, "activation pot_scale:?=1"),
        "DIV": (29, "activation"),
        "SQUEEZE": (30, "squeeze_dims:*i"),
        "UNIDIRECTIONAL_SEQUENCE_RNN": (31, "time_major:? activation asymmetric:?"),
        "STRIDED_SLICE": (32, "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask offset:?"),
        "SPLIT": (35, "num_splits"),
        "CAST": (37, "- -"),
        "ARG_MAX": (40, "-output_type"),
        "TRANSPOSE_CONV": (49, f"{_SLIDING} activation bias_type"),
        "SPARSE_TO_DENSE": (50, "-"),
        "SHAPE": (55, "-output_type"),
        "ARG_MIN": (57, "-output_type"),
        "FAKE_QUANT": (58, "min:f max:f num_bits narrow_range:?"),
        "PACK": (59, "-values_count axis"),
        "ONE_HOT": (61, "axis"),
        "UNPACK": (64, "num axis"),
        "BIDIRECTIONAL_SEQUENCE_LSTM": (69, f"{_CELL} merge_outputs:? time_major:?=1 asymmetric:?"),
        "BIDIRECTIONAL_SEQUENCE_RNN": (70, "time_major:? activation merge_outputs:? asymmetric:?"),
        "UNIDIRECTIONAL_SEQUENCE_LSTM": (71, f"{_CELL} time_major:? asymmetric:? diagonal_recurrent_tensors:?"),
        "RESIZE_NEAREST_NEIGHBOR": (74, "align_corners:? half_pixel_centers:?"),
        "LEAKY_RELU": (75, "alpha:f"),
        "MIRROR_PAD": (77, "mode"),
        "SPLIT_V": (79, "num_splits"),
        "UNIQUE": (80, "-"),
        "REVERSE_SEQUENCE": (87, "seq_dim batch_dim"),
        "IF": (92, "then_subgraph else_subgraph"),
        "WHILE": (93, "cond_subgraph body_subgraph"),
        "DEPTH_TO_SPACE": (94, "block_size"),
        "BATCH_MATMUL": (101, "adj_x:? adj_y:? asymmetric:?"),
        "CUMSUM": (102, "exclusive:? reverse:?"),
        "CALL_ONCE": (103, "init_subgraph"),
        "CONV_3D CONV_3D_TRANSPOSE": (
            106,
            "padding stride_d stride_w stride_h activation dilation_d:i=1 dilation_w:i=1 dilation_h:i=1",
        ),
        "HASHTABLE": (107, "table_id - -"),
        "VAR_HANDLE": (111, "container:s shared_name:s"),
        "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL": (114, "- -"),
        "BUCKETIZE": (115, "boundaries:*f"),
        "GELU": (116, "approximate:?"),
        "STABLEHLO_CONCATENATE": (SECOND_UNION + 1, "dimension:q"),
        "STABLEHLO_BROADCAST_IN_DIM": (SECOND_UNION + 2, "broadcast_dimensions:*q"),
        "STABLEHLO_SLICE": (SECOND_UNION + 3, "start_indices:*q limit_indices:*q strides:*q"),
        "STABLEHLO_CONVOLUTION": (
            SECOND_UNION + 4,
            "window_strides:*q pads:*q lhs_dilation:*q rhs_dilation:*q window_reversal:*? "
            "input_b:q input_f:q input_spatial:*q kernel_i:q kernel_o:q kernel_spatial:*q "
            "output_b:q output_f:q output_spatial:*q feature_group_count:q batch_group_count:q -",
        ),
        "STABLEHLO_REDUCE": (SECOND_UNION + 6, "dimensions:*q body_subgraph"),
        "STABLEHLO_SCATTER": (
            SECOND_UNION + 7,
            "- update_window_dims:*q inserted_window_dims:*q scatter_dims_to_operand_dims:*q index_vector_dim:q - "
            "body_subgraph",
        ),
        "STABLEHLO_COMPARE": (SECOND_UNION + 8, "direction:I compare_type:I"),
        "STABLEHLO_DYNAMIC_SLICE": (SECOND_UNION + 9, "slice_sizes:*q"),
        "STABLEHLO_PAD": (SECOND_UNION + 10, "edge_padding_low:*q edge_padding_high:*q interior_padding:*q"),
        "STABLEHLO_IOTA": (SECOND_UNION + 11, "iota_dimension:q"),
        "STABLEHLO_DOT_GENERAL": (
            SECOND_UNION + 12,
            "lhs_batching_dimensions:*q rhs_batching_dimensions:*q lhs_contracting_dimensions:*q "
            "rhs_contracting_dimensions:*q -",
        ),
        "STABLEHLO_REDUCE_WINDOW": (
            SECOND_UNION + 13,
            "window_dimensions:*q window_strides:*q base_dilations:*q window_dilations:*q pads:*q body_subgraph",
        ),
        "STABLEHLO_SORT": (SECOND_UNION + 14, "dimension:q - body_subgraph"),
        "STABLEHLO_WHILE": (SECOND_UNION + 15, "cond_subgraph body_subgraph"),
        "STABLEHLO_GATHER": (
            SECOND_UNION + 16,
            "offset_dims:*q collapsed_slice_dims:*q start_index_map:*q index_vector_dim:q slice_sizes:*q -",
        ),
        "STABLEHLO_TRANSPOSE": (SECOND_UNION + 17, "permutation:*q"),
        "STABLEHLO_CASE": (SECOND_UNION + 23, "branches:*i"),
        "STABLEHLO_COMPOSITE": (SECOND_UNION + 21, "name:s decomposition_subgraph - - -"),
    }.items()
    for op in ops.split()
}
