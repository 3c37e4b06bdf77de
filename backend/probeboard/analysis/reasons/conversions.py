"""What a comparison says about a model that a converter carried to another stack."""

from probeboard.core.sentences import Sentence


class Conversion(Sentence):
    HALVES_SWAPPED = (
        "{fused} has the rows of {parts}, but its halves are swapped",
        "{fused} 含有 {parts} 的各行，但前后两半互换了",
    )
    PROJECTIONS_SWAPPED = (
        "{fused} has the rows of {parts}, but these projections are swapped among themselves",
        "{fused} 含有 {parts} 的各行，但这些投影的顺序互换了",
    )
    HEADS_GROUPED_WRONGLY = (
        "{fused} has the rows of {parts}, but its heads are grouped wrongly",
        "{fused} 含有 {parts} 的各行，但注意力头的分组有误",
    )
    HALVES_INTERLEAVED_WRONGLY = (
        "{fused} has the rows of {parts}, but they are interleaved wrongly",
        "{fused} 含有 {parts} 的各行，但交错方式有误",
    )
    JOINED_END_TO_END = "the projections lie end to end", "各投影首尾相接"
    JOINED_IN_GROUPS = "the rows lie in {count} groups", "各行分成 {count} 组排列"
    GROUPING_UNCONFIRMED = (
        "{fused} holds {parts} end to end. Megatron reads it by head groups, so that is right only "
        "with one key-value head. Compare a forward pass to be sure",
        "{fused} 将 {parts} 首尾相接。Megatron 按注意力头分组读取，因此仅在只有一个键值头时才正确。"
        "请比对一次前向计算以确认",
    )
    GROUPS_UNCONFIRMED = (
        "{fused} holds {parts} in {count} groups, but such a weight is usually read end to end. "
        "Compare a forward pass to be sure",
        "{fused} 将 {parts} 分成 {count} 组排列，而这类权重通常按首尾相接的方式读取。"
        "请比对一次前向计算以确认",
    )
    LAYOUT_UNSUPPORTED = (
        "one run fuses its projections and the other does not, and such runs cannot be joined "
        "across pipeline stages. Capture both with one stage",
        "一次运行融合了投影而另一次没有，这样的运行无法跨流水线阶段合并。请在单个阶段下采集两者",
    )
    TRAINING_UNCHECKED = (
        "one run fuses its projections and the other does not, so with sharded optimizers or "
        "weights only the forward pass is compared",
        "一次运行融合了投影而另一次没有，因此在优化器或权重分片时只比对前向计算",
    )
    MAY_BE_INLINE = (
        "the other run may do this work without a module, so look for the fault within it too",
        "另一次运行可能不经模块直接完成这部分计算，因此也请检查该模块内部",
    )
    CHECK_CONVERTER = (
        "Check how the converter joins or splits this weight. Megatron keeps each key-value head "
        "with its query heads; vLLM has query, key and value end to end. Both put the gate first.",
        "检查转换脚本如何拼接或拆分该权重。Megatron 把每个键值头与其查询头放在一起；"
        "vLLM 把 query、key、value 首尾相接。二者都把 gate 放在前面。",
    )
