/*
 * card_atomic.c - 64-bit atomics that the target's card carries out.
 *
 * A card can add, and compare and swap. Where its atomics agree with the CPU's, the other
 * operations go by messages. Where they do not, those are made of compare-and-swap.
 */
#include <ucp/rma/rma.h>

#include <ucs/debug/log.h>

static bool ucp_card_has(ucp_atomic_op_t opcode)
{
    return (opcode == UCP_ATOMIC_OP_ADD) || (opcode == UCP_ATOMIC_OP_CSWAP);
}

ucs_status_t ucp_card_atomic_choose(ucp_ep_t *ep, const ucp_rkey_t *rkey, ucp_atomic_op_t opcode,
                                    const ucp_card_key_t **key_p)
{
    const ucp_card_key_t *key = ucp_native_key(ep, rkey);

    if ((key != NULL) && !(ep->link.iface->attr.cap.flags & UCT_IFACE_FLAG_ATOMIC_DEVICE)) {
        key = NULL;
    }

    /* The card would pass messages that the target has yet to carry out. */
    ucp_rma_forget_fences(ep);
    bool has_writes = (ep->rma.in_flight & UCP_RMA_WRITES) || !ucs_list_is_empty(&ep->rma.delayed);

    if (rkey->card_atomics != UCP_CARD_ATOMICS_ONLY) {
        *key_p = (ucp_card_has(opcode) && !has_writes) ? key : NULL;

        /* And a message could pass what the card has yet to carry out. */
        if ((*key_p == NULL) && ep->rma.card_was_last) {
            ucp_rma_fence(ep);
        }
        ep->rma.card_was_last = *key_p != NULL;
        return UCS_OK;
    }
    if (key == NULL) {
        ucs_error(
            "worker %016lx takes 64-bit atomics only through its card; set UCX_ATOMIC_MODE=device "
            "in every process, or in none",
            ep->link.peer_uuid);
        return UCS_ERR_UNSUPPORTED;
    }
    if (has_writes) {
        ucp_rma_fence(ep);
    }
    *key_p = key;
    return UCS_OK;
}

static ucs_status_t ucp_card_atomic_post(ucp_request_t *req)
{
    const ucp_rma_op_t *op = &req->rma;
    uct_ep_h lane          = req->ep->link.lane;
    uint64_t *result       = (uint64_t *)req->cursor.buffer;

    if (op->atomic.opcode == UCP_ATOMIC_OP_CSWAP) {
        return uct_ep_atomic_cswap64(lane, op->atomic.compare, op->atomic.value, op->address,
                                     op->native_key, result, &req->comp);
    }
    return (result == NULL)
               ? uct_ep_atomic64_post(lane, UCT_ATOMIC_OP_ADD, op->atomic.value, op->address,
                                      op->native_key)
               : uct_ep_atomic64_fetch(lane, UCT_ATOMIC_OP_ADD, op->atomic.value, result,
                                       op->address, op->native_key, &req->comp);
}

static void ucp_card_atomic_on_answer(uct_completion_t *comp)
{
}

/* It stays at the head of its queue until it has taken effect, so that nothing passes it. */
static ucs_status_t ucp_card_atomic_retry_step(ucp_request_t *req)
{
    __typeof__(req->retried) *state = &req->retried;
    uint64_t wanted                 = state->found;

    if (state->comp.count != 0) {
        return UCS_ERR_NO_PROGRESS;
    }
    if ((state->comp.status != UCS_OK) || (state->found == state->expected)) {
        if (req->cursor.buffer != NULL) {
            memcpy(req->cursor.buffer, &state->found, sizeof(state->found));
        }
        return state->comp.status;
    }

    ucp_atomic_apply(&wanted, req->rma.atomic.opcode, sizeof(wanted), req->rma.atomic.value, 0,
                     NULL);
    ucs_status_t status =
        uct_ep_atomic_cswap64(req->ep->link.lane, state->found, wanted, req->rma.address,
                              req->rma.native_key, &state->found, &state->comp);
    if (status == UCS_INPROGRESS) {
        state->expected   = state->found;
        state->comp.count = 1;
    }
    return status;
}

ucs_status_t ucp_card_atomic_step(ucp_request_t *req)
{
    if (ucp_native_is_stale(req)) {
        req->step = ucp_atomic_emulated_step;
        return req->step(req);
    }
    if (!ucp_card_has(req->rma.atomic.opcode)) {
        req->retried =
            (__typeof__(req->retried)){{ucp_card_atomic_on_answer, 0, UCS_OK}, .expected = 1};
        req->step = ucp_card_atomic_retry_step;
        req->worker->protocols[UCP_PROTO_RMA_SHORT]++;
        return req->step(req);
    }

    ucs_status_t status = ucp_card_atomic_post(req);
    if (UCS_STATUS_IS_ERR(status)) {
        return status;
    }
    if (status == UCS_INPROGRESS) {
        ucp_request_ref(req);
    } else {
        ucp_rma_note_native(req->ep);
    }
    req->worker->protocols[UCP_PROTO_RMA_SHORT]++;
    return UCS_OK;
}
