// A call's keywords and results, as the library has them.
#pragma once

#include "binding/arrays.hpp"
#include "shardrun/job.hpp"
#include "shardrun/session.hpp"

namespace shardrun::python {

/// A keyword is an option's name, with underscores for hyphens. None leaves the option out.
Arguments to_arguments(const JobSpec& spec, const nb::dict& keywords);

/// Results on a GPU become arrays of the library that the `keywords`' arrays there are from.
nb::dict to_python(const CallResults& results, const nb::dict& keywords);

}  // namespace shardrun::python
