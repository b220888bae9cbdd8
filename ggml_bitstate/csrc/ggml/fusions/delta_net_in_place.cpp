// GET_ROWS, GATED_DELTA_NET and CPY. ggml copies the state, a megabyte or more, before the op, within it and after it.
#include "../dispatch.h"
#include "../ops/delta_net.h"
#include "../tally.h"
#include "cached_state.h"

namespace bitstate {

void gather_delta_net(ggml_cgraph * graph, int node) {
    if (delta_net_node net; net.read(graph->nodes[node])) {
        delay_gather(graph, node, net.state);
    }
}

void delta_net_in_place(walk & w) {
    constexpr int OUTPUTS_AND_STATE = 2;  // the views of the op
    const int net_at = reader_of_state(w), copy_at = w.after(net_at);
    const ggml_tensor * copy = w.at(copy_at);
    delta_net_node net;
    if (!net.read(w.at(net_at)) || !is(copy, GGML_OP_CPY)) {
        return;
    }
    const ggml_tensor * new_state = copy->src[0];
    const snapshots written = { (char *) copy->data, net.written(), copy->nb[2] };
    const bool is_by_snapshot = has_float_rows(copy) && copy->nb[1] == copy->ne[0] * sizeof(float) &&
                                ggml_nbytes(net.state) == copy->ne[1] * copy->nb[1] && copy->ne[2] == written.count;
    const bool is_only_copied = w.at(net_at + 1) == new_state && w.is_read_only_until(net_at + 1, copy_at) &&
                                ggml_node_get_use_count(w.graph, net_at) == OUTPUTS_AND_STATE;
    cached_state states;
    if (!is_only_copied || new_state->data != net.outputs().end || !is_plain(new_state) || !is_by_snapshot ||
        copy->ne[3] != 1 || owner_of(copy)->op != GGML_OP_NONE || !states.find(w, net.state, net.sequences, written)) {
        return;
    }
    w.claim(copy_at, { net.outputs(), copy });
    if (w.leads()) {
        tally_op(net.op, nullptr);
    }
    states.wait_before_writing(w, net.outputs());
    for (auto [i, end] = w.share_of(net.sequences * net.heads); i < end; i++) {
        const int64_t sequence = i / net.heads;
        float * newest = (float *) written.data + sequence * net.sequence_floats();
        net.run(sequence, i % net.heads, states.of[sequence], newest, written.stride / sizeof(float));
    }
}

}  // namespace bitstate
