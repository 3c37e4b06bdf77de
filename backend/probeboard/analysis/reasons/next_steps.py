"""What would settle a suspect, or mend it. `pattern` names its module or its call."""

from probeboard.core.sentences import Sentence


class NextStep(Sentence):
    MATCH_ARGUMENT = (
        "Give both runs the same value, and compare again.",
        "让两次运行取相同的值，再比对一次。",
    )
    CHECK_LOADING = (
        "Check how the weights of {pattern} are converted and loaded.",
        "检查 {pattern} 的权重如何转换和加载。",
    )
    CHECK_DATA = (
        "Feed both runs the same batch: check the sampler's seed and the preprocessing.",
        "让两次运行使用同一批数据：检查采样器的种子和预处理。",
    )
    FIX_RANDOMNESS = (
        "Call seed_all() in both runs. Across devices, which draw differently, use "
        "seed_all(dropout=False).",
        "在两次运行中都调用 seed_all()。不同设备的随机数不同，请用 seed_all(dropout=False)。",
    )
    READ_CODE = (
        "Compare the code of {pattern} in the two runs.",
        "对比两次运行中 {pattern} 的代码。",
    )
    CHECK_GRAPH = (
        "Look in {pattern} for detach(), .data, no_grad() or requires_grad=False.",
        "在 {pattern} 中查找 detach()、.data、no_grad() 或 requires_grad=False。",
    )
    CHECK_GRADIENT = (
        "Check zero_grad(), tied weights, and the hooks, clipping, unscaling and reduction that "
        "this gradient goes through.",
        "检查 zero_grad()、权重共享，以及此梯度经过的钩子、裁剪、反缩放和归约。",
    )
    CHECK_OPTIMIZER = (
        "Compare the optimizers' settings, parameter groups and state, and the learning-rate "
        "schedules.",
        "对比两边优化器的设置、参数组和状态，以及学习率调度。",
    )
    CHECK_OPERATOR = (
        "Run the target under OpCheck, which holds this operator to a float64 reference.",
        "在 OpCheck 下运行待测程序，用 float64 参考值检验此算子。",
    )
    TRACE_OVERFLOW = (
        "Run `probeboard overflow` on the run that holds it, to see why and how far it spreads.",
        "对含有它的运行执行 `probeboard overflow`，查看成因和传播范围。",
    )
    CAPTURE_TENSORS = (
        'Capture both runs with Probe(..., tensors=["{pattern}"]) to see which elements differ.',
        '用 Probe(..., tensors=["{pattern}"]) 采集两次运行，查看哪些元素不同。',
    )
    CAPTURE_SKETCHES = (
        'Capture both runs with Probe(..., tensors=["{pattern}"]), which sees every element.',
        '用 Probe(..., tensors=["{pattern}"]) 采集两次运行，它能看到每个元素。',
    )
    CAPTURE_OPERATORS = (
        'Capture both runs with Probe(..., level="op", include=["{pattern}"]) to find the '
        "operator.",
        '用 Probe(..., level="op", include=["{pattern}"]) 采集两次运行，定位到算子。',
    )
    CAPTURE_ALL_RANKS = (
        "Capture every rank of this group, with ranks=None.",
        "用 ranks=None 采集该通信组的所有 rank。",
    )
    EARLIER_STEPS = (
        "Capture both runs from step 0, to see where the weights begin to part.",
        "从第 0 步开始采集两次运行，查看权重从何处开始分离。",
    )
    RESTORE_STATE = (
        "Check that the optimizer's state is saved and loaded with the weights.",
        "检查优化器状态是否随权重一同保存和加载。",
    )
    MATCH_CLIPPING = (
        "Clip the gradients alike in both runs, and compare again.",
        "让两次运行以相同方式裁剪梯度，再比对一次。",
    )
    KEEP_BUFFERS = (
        "Keep the buffers of {pattern} unchanged while it is recomputed.",
        "重计算 {pattern} 时保持其缓冲区不变。",
    )
    MATCH_MASKING = (
        "Check that the mask, causality, window and scale mean the same to both attentions.",
        "检查掩码、因果性、窗口和缩放在两种注意力实现中含义是否相同。",
    )
    RECORD_ORDER = (
        "Compare the folder with a capture of the golden run, which knows the order of its "
        "modules.",
        "将该文件夹与标杆运行的采集数据比对，后者记录了模块的顺序。",
    )
    CHECK_LOOP = (
        "Check the training loop, and whether a loss scaler skipped the step.",
        "检查训练循环，以及损失缩放是否跳过了这一步。",
    )
    LOOK_INSIDE_COMPILED = (
        "Capture the compiled run with Probe(..., inside_compiled=True) to find the module.",
        "用 Probe(..., inside_compiled=True) 采集已编译的运行，定位到模块。",
    )
    ISOLATE = (
        "This is close to rounding. To settle it, capture the golden run with tensors=True, and "
        "the target with Probe(..., reference=GOLDEN, isolate=True).",
        "此差异接近舍入误差。请用 tensors=True 采集标杆运行，再用 "
        "Probe(..., reference=GOLDEN, isolate=True) 采集待测运行来确认。",
    )
    ADD_BASELINE = (
        "This is close to rounding. Settle it with --baseline, a known-good run at the target's "
        "precision.",
        "此差异接近舍入误差。请用 --baseline 提供一次同精度的正常运行来确认。",
    )
