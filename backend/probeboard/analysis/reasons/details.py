"""What a difference looks like, and what else bears on it. Each follows a reason."""

from probeboard.core.sentences import Sentence


class Detail(Sentence):
    ALL_ZERO = "it is all zeros in the target", "它在待测运行中全为零"
    SIGN_FLIPPED = "it equals the golden value with its sign flipped", "它等于标杆值取反"
    SCALED = (
        "it equals the golden value scaled by {factor:number}",
        "它等于标杆值乘以 {factor:number}",
    )
    OFFSET = (
        "it equals the golden value plus an offset of {offset:number}",
        "它等于标杆值加上偏移 {offset:number}",
    )
    TRANSPOSED = "it equals the golden value transposed", "它等于标杆值的转置"
    AXES_SWAPPED = (
        "it equals the golden value with axes {first} and {second} transposed",
        "它等于标杆值交换第 {first}、{second} 轴",
    )
    SHIFTED = (
        "it equals the golden value shifted by {places} along axis {axis}",
        "它等于标杆值沿第 {axis} 轴平移 {places} 位",
    )
    REVERSED = (
        "it equals the golden value reversed along axis {axis}",
        "它等于标杆值沿第 {axis} 轴倒序",
    )
    INTERLEAVED = (
        "it equals the golden value permuted along axis {axis}, with halves interleaved",
        "它等于标杆值沿第 {axis} 轴重排，前后两半交错",
    )
    PERMUTED = (
        "it equals the golden value permuted along axis {axis}",
        "它等于标杆值沿第 {axis} 轴重排",
    )
    REORDERED = (
        "it holds the same values in another order, as if transposed or permuted",
        "数值相同而顺序不同，像是经过转置或重排",
    )
    ROUNDED_THROUGH = "its values were rounded through {dtype}", "其数值曾被舍入到 {dtype}"
    CONFINED = (
        "the error is confined to index {indices} of the {length} along axis {axis}",
        "误差只出现在第 {axis} 轴（长 {length}）的下标 {indices}",
    )
    GROWING = "the error grows with the position along axis {axis}", "误差沿第 {axis} 轴随位置增大"
    OTHER_TENSOR = "it equals {other} of the golden run", "它等于标杆运行中的 {other}"
    ZEROS = (
        "{target:percent} of it is zero, against {golden:percent} in the golden run",
        "其中 {target:percent} 为零，标杆运行中为 {golden:percent}",
    )
    MASKED_OTHERWISE = (
        "it masks {target} places, against {golden} in the golden run",
        "它掩盖了 {target} 个位置，标杆运行中为 {golden} 个",
    )
    UNCHANGED = (
        "in the target it is unchanged since step {step}",
        "它在待测运行中自第 {step} 步起未变",
    )
    NOT_MOVED = "in the target the step left it unchanged", "待测运行的这一步没有改变它"

    THEN_DIFFERS = "then {name} differs by {error:percent}", "随后 {name} 相差 {error:percent}"
    THEN_OTHER = "then {name} differs", "随后 {name} 不同"
    THEN_NONFINITE = (
        "then {name} holds NaN or Inf in one run",
        "随后 {name} 只在一次运行中含有 NaN 或 Inf",
    )
    NO_VISIBLE_EFFECT = "rounding hides any effect here", "它在此处的影响未超出舍入误差"
    FROM_SETTING = "it comes from the module's setting {name}", "它来自模块的设置 {name}"
    GIVEN_OTHERWISE = (
        "argument {name} is {target} in the target and {golden} in the golden run",
        "参数 {name} 在待测运行中为 {target}，在标杆运行中为 {golden}",
    )
    CHANGED_AFTER_BACKWARD = (
        "it agreed as backward left it, and differs by the time that it is clipped",
        "反向传播结束时尚且一致，到裁剪时已不同",
    )
    FEW_COUNTERPARTS = (
        "only {share:percent} of the values have a counterpart, so the runs may be of two models",
        "只有 {share:percent} 的值能够配对，两次运行可能不是同一个模型",
    )
    REWIRED = (
        "the target takes it from {target}, and the golden run from {golden}",
        "待测运行取自 {target}，标杆运行取自 {golden}",
    )
    ORDER_UNSEEN = (
        "statistics would not show an input or weight that is transposed or permuted",
        "统计量看不出输入或权重是否经过转置或重排",
    )
    ANGLE_ROUNDED = (
        "angles as large as {size:number} were rounded too coarsely, so keep positions and "
        "frequencies in float32",
        "大到 {size:number} 的角度被舍入得过粗，位置和频率应保持 float32",
    )
    FIRST_TO_NEED_ORDER = (
        "its statistics agree, but not those of the first call that depends on its order",
        "它的统计量一致，但第一个依赖其顺序的调用的统计量不一致",
    )
    SUMS_REORDERED = (
        "its extremes are equal and its sums differ in the last digits, in a run that is exact "
        "until then",
        "它的最值相同而求和的末几位不同，此前两次运行完全一致",
    )
    TOLERANCE = (
        "the tolerance is {bound:percent} (rule {rule})",
        "容差为 {bound:percent}（规则 {rule}）",
    )
    EFFECT_UNKNOWN = "its own effect could not be measured", "无法单独测得它的影响"
    CANCELS = "it leaves no trace in the module's result", "它没有影响模块的结果"
    NO_ORDER = (
        "plain files have no order, so the largest difference comes first, and may follow from "
        "another",
        "普通文件没有先后顺序，因此差异最大者排在最前，它可能由其他差异引起",
    )
    OTHER_MASK = "it masks other places", "它掩盖的位置不同"
    KNOWN_AS = "the model is handed it as {name}", "它作为 {name} 传入模型"
    OTHER_CALL = (
        "the target has {target} where the golden run has {golden}",
        "待测运行使用 {target}，标杆运行则使用 {golden}",
    )
    GIVEN_TO_MODULE = (
        "{module}'s argument {name} is {target} in the target and {golden} in the golden run",
        "{module} 的参数 {name} 在待测运行中为 {target}，在标杆运行中为 {golden}",
    )
    TARGET_ATTENTION = (
        "the target's {operator} is given {arguments}",
        "待测运行的 {operator} 收到 {arguments}",
    )
    GOLDEN_ATTENTION = (
        "the golden run's {operator} is given {arguments}",
        "标杆运行的 {operator} 收到 {arguments}",
    )
    IN_CLIPPING = "it is used to clip the gradients", "它用于梯度裁剪"
    CHANGED_BEFORE_UPDATE = (
        "it agreed as backward left it, so clipping, unscaling, accumulation or reduction changed "
        "it since",
        "反向传播结束时尚且一致，因此差异来自之后的裁剪、反缩放、累积或归约",
    )
    STATE_DIFFERS = (
        "the optimizer's state {name} differs by {error:percent}",
        "优化器状态 {name} 相差 {error:percent}",
    )
    RECOMPUTED_IN_TARGET = (
        "only the target recomputes this module in backward",
        "只有待测运行在反向传播中重计算此模块",
    )
    RECOMPUTED_IN_GOLDEN = (
        "only the golden run recomputes this module in backward",
        "只有标杆运行在反向传播中重计算此模块",
    )
    WRITTEN_TWICE = "recomputation updates a buffer a second time", "重计算会再次更新缓冲区"
    ALSO_ELSEWHERE = "other modules with the same fault: {count}", "另有 {count} 个模块存在相同问题"
    MANY_WEIGHTS = (
        "{count} weights differ, so the runs may not have loaded the same checkpoint",
        "共有 {count} 个权重不同，两次运行加载的检查点可能不同",
    )
