#include <pybind11/pybind11.h>
#include <c10/util/Half.h>

PYBIND11_MODULE(doubler, module) {
  module.def("twice", [](float x) { return 2 * float(c10::Half(x)); });
}
