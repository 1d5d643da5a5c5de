// How work is shared among threads. The shares depend only on the sizes and the thread count, and
// their sums are added in a fixed order, so results are the same from run to run.
#pragma once

#include "common/backend.h"
#include "cpu/matrix.h"

namespace rsvqa::RSVQA_ISA {

// `items` things to do, divided evenly into `tasks` ranges.
struct Shares {
  int64_t items, tasks;

  // `cycles` is a rough cost of one item; work of a few microseconds stays on the calling thread.
  Shares(const Context& context, int64_t items, int64_t cycles)
      : items(items), tasks(max(1, min(min(context.threads, items), items * cycles / 16384))) {}

  int64_t start(int64_t task) const { return items * task / tasks; }
};

// Calls body(task, first item, end) for each share.
template <class Body>
void parallel(Context& context, const Shares& shares, const Body& body) {
  const auto run = [&](int64_t task) { body(task, shares.start(task), shares.start(task + 1)); };
  context.run(
      shares.tasks,
      [](int64_t task, const void* state) { (*static_cast<decltype(&run)>(state))(task); }, &run);
}

// Some questions about one image, which one task handles together.
struct Run {
  int64_t task, image;
  const int64_t* questions;
  int64_t count;
  bool whole;  // whether these are all of the image's questions
};

// The questions, ordered by image and shared out evenly. An image's questions may span tasks.
class ByImage {
 public:
  ByImage(Context& context, Scratch& scratch, const Grouping& grouping, int64_t cycles_per_question)
      : context_(context),
        grouping_(grouping),
        shares_(context, grouping.questions, cycles_per_question),
        order_(scratch.take<int64_t>(grouping.questions)),
        starts_(scratch.zeros<int64_t>(grouping.images + 2)) {
    for (int64_t q = 0; q < grouping.questions; ++q) ++starts_[image_of(q) + 2];
    for (int64_t i = 0; i < grouping.images; ++i) starts_[i + 2] += starts_[i + 1];
    for (int64_t q = 0; q < grouping.questions; ++q) order_[starts_[image_of(q) + 1]++] = q;
  }

  int64_t tasks() const { return shares_.tasks; }

  // Calls body(run) for every run.
  template <class Body>
  void each(const Body& body) const {
    parallel(context_, shares_, [&](int64_t task, int64_t first, int64_t end) {
      while (first < end) {
        const int64_t image = image_of(order_[first]), count = min(end, starts_[image + 1]) - first;
        body(Run{task, image, order_ + first, count, count == questions_of(image)});
        first += count;
      }
    });
  }

  // Calls add(run, sums) for every run, on `size` sums that start at zero, and then
  // finish(image, sums) once for every image, with the total of its runs.
  template <class A, class Add, class Finish>
  void reduce(int64_t size, const Add& add, const Finish& finish) const {
    Scratch shared;
    size = round_up(size, kLanes<A>);
    // Only a task's first and last run can be part of an image.
    A* parts = shared.take<A>(tasks() > 1 && grouping_.index ? 2 * tasks() * size : 0);
    int64_t* part_images = shared.take<int64_t>(2 * tasks());
    for (int64_t part = 0; part < 2 * tasks(); ++part) part_images[part] = -1;

    each([&](const Run& run) {
      Scratch scratch;
      const int64_t part = 2 * run.task + (run.questions != order_ + shares_.start(run.task));
      A* sums = run.whole ? scratch.take<A>(size) : parts + part * size;
      __builtin_memset(sums, 0, size * sizeof(A));
      add(run, sums);
      if (run.whole) return finish(run.image, sums);
      part_images[part] = run.image;
    });

    int64_t *unfinished = shared.take<int64_t>(grouping_.images), count = 0;
    for (int64_t image = 0; image < grouping_.images; ++image) {
      if (questions_of(image) == 0) unfinished[count++] = image;
    }
    for (int64_t part = 0; part < 2 * tasks(); ++part) {
      const int64_t image = part_images[part];
      if (image >= 0 && (count == 0 || unfinished[count - 1] != image)) unfinished[count++] = image;
    }
    parallel(context_, Shares(context_, count, size), [&](int64_t, int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) {
        Scratch scratch;
        A* sums = scratch.zeros<A>(size);
        for (int64_t part = 0; part < 2 * tasks(); ++part) {
          if (part_images[part] != unfinished[i]) continue;
          for (int64_t j = 0; j < size; j += kLanes<A>) {
            add_to(sums + j, load(parts + part * size + j));
          }
        }
        finish(unfinished[i], sums);
      }
    });
  }

 private:
  int64_t image_of(int64_t question) const {
    return grouping_.index ? grouping_.index[question] : question;
  }
  int64_t questions_of(int64_t image) const { return starts_[image + 1] - starts_[image]; }

  Context& context_;
  const Grouping grouping_;
  const Shares shares_;
  int64_t *order_, *starts_;
};

}  // namespace rsvqa::RSVQA_ISA
