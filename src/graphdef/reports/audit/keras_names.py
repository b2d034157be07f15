"""The names in a Keras description that are known to lead to nothing but computing on tensors."""

from __future__ import annotations

import re

LAYER = re.compile(
    r"""
    Functional|Sequential|Model|InputLayer|Layer|Identity|Activation|ActivityRegularization|Add(Loss|Metric)
    |Dense|EinsumDense|Embedding|Masking|Flatten|Reshape|Permute|RepeatVector|LinearModel|WideDeepModel
    |Add|Subtract|Multiply|Average|Maximum|Minimum|Concatenate|Dot
    |(Leaky|P|Thresholded)?ReLU|ELU|Softmax|(Alpha|Gaussian)?Dropout|SpatialDropout[123]D|GaussianNoise
    |(Separable|Depthwise)?Conv(olution)?[123]D(Transpose)?|LocallyConnected[12]D
    |(Global)?(Average|Avg|Max)Pool(ing)?[123]D|(Cropping|UpSampling|ZeroPadding)[123]D
    |(Batch|SyncBatch|Layer|Group|Unit|Spectral)?Normalization(V[12])?
    |(SimpleRNN|LSTM|GRU)(Cell)?(V[12])?|CuDNN(LSTM|GRU)|ConvLSTM[123]D(Cell)?|RNN|StackedRNNCells
    |Bidirectional|TimeDistributed|(Additive|MultiHead)?Attention
    |Rescaling|Resizing|CenterCrop|Random(Brightness|Contrast|Crop|Flip|Height|Rotation|Translation|Width|Zoom)
    |CategoryEncoding|Discretization|Hashing|HashedCrossing|(String|Integer)Lookup|TextVectorization
    |(Dense|Sequence)Features
    """,
    re.VERBOSE,
)

MODULE = re.compile(
    r"""
    builtins|(tf_)?keras(\.src)?(\.(
        activations|constraints|initializers|layers|losses|metrics|mixed_precision|models|optimizers|regularizers
        |applications|dtype_policies|quantizers|ops|legacy\.layers|engine\.(functional|sequential)
    )(\.\w+)*)?
    """,
    re.VERBOSE,
)

SYMBOL = re.compile(
    r"""
    (compat\.v[12]\.)*(?!.*(candidate_sampler|_proto|set_|enable_|disable_|\._))(
        (__operators__|bitwise|dtypes|image|linalg|math|nn|quantization|ragged|random|sets|signal|sparse|strings)
            \.[a-z]\w*
        |experimental\.numpy\.[a-z]\w*|debugging\.(assert_\w+|check_numerics)|io\.(decode|parse)_\w+
        |keras\.(activations|losses|metrics)\.[a-z]\w*
        |keras\.backend\.(abs|(arg)?(max|min)|cast|clip|concatenate|(batch_)?dot|exp|expand_dims|flatten|l2_normalize
            |log|maximum|mean|minimum|permute_dimensions|pow|relu|reshape|shape|sigmoid|softmax|sqrt|square|squeeze
            |stack|std|sum|tanh|tile|var)
        |argsort|batch_to_space(_nd)?|bitcast|boolean_mask|broadcast_\w+|cast|clip_by_\w+|concat|convert_to_tensor
        |depth_to_space|dynamic_(partition|stitch)|edit_distance|einsum|ensure_shape|expand_dims|extract_\w+_patches
        |eye|fill|gather(_nd)?|histogram_fixed_width(_bins)?|identity(_n)?|linspace|meshgrid|norm|one_hot
        |(ones|zeros)(_like)?|pad|range|rank|realdiv|repeat|reshape|reverse(_sequence|_v2)?|roll|scatter_nd
        |searchsorted|sequence_mask|shape(_n)?|size|slice|sort|space_to_(batch(_nd)?|depth)|split|squeeze|stack
        |stop_gradient|strided_slice|tensor_scatter_(nd_)?\w+|tensordot|tile|transpose|truncate(div|mod)
        |unique(_with_counts)?|unravel_index|unstack|where(_v2)?
        |abs|add(_n)?|arg_?(max|min)|div(ide)?|equal|exp|floor(_div)?|matmul|maximum|minimum|multiply|negative|pow
        |reduce_\w+|round|sigmoid|sqrt|square|subtract|tanh|to_(float|double|int32|int64)
    )
    """,
    re.VERBOSE,
)
"""The functions of TensorFlow that a TFOpLambda layer may call."""

CLASS_METHOD = re.compile(r"(RaggedTensor|(sparse\.)?SparseTensor)\.from_\w+")

ATTRIBUTE = re.compile(
    r"(flat_)?values|indices|dense_shape|(nested_)?(row_(splits|lengths|starts|limits)|value_rowids)|nrows|ragged_rank"
    r"|uniform_row_length|bounding_shape|merge_dims|to_(tensor|sparse)|with_(flat_values|values|row_splits_dtype)"
)
"""Of a sparse or ragged tensor."""
