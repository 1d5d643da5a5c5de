#include "common/backend.h"

namespace rsvqa::RSVQA_ISA {
const Backend* backend();
}

const rsvqa::Backend* rsvqa_backend() { return rsvqa::RSVQA_ISA::backend(); }
