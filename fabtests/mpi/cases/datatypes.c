// Derived types, which an MPI either packs or hands to the provider as a vector.
#include <stdlib.h>

#include "cases.h"

// Sends `blocks` runs of `length` ints, with a gap of three after each, to runs with gaps of `gap` at the receiver.
static void exchange_strided(int blocks, int length, int gap) {
  MPI_Datatype sent;
  MPI_Datatype received;
  MPI_Type_vector(blocks, length, length + 3, MPI_INT, &sent);
  MPI_Type_vector(blocks, length, length + gap, MPI_INT, &received);
  MPI_Type_commit(&sent);
  MPI_Type_commit(&received);
  int* out = new_zeroed(sizeof(int) * blocks * (length + 3));
  int* in = new_zeroed(sizeof(int) * blocks * (length + gap));
  for (int i = 0; i < blocks * (length + 3); i++) out[i] = i * ranks + rank + 1;

  MPI_Sendrecv(out, 1, sent, next_rank(), 1, in, 1, received, previous_rank(), 1, world, MPI_STATUS_IGNORE);

  for (int block = 0; block < blocks; block++) {
    for (int i = 0; i < length + gap; i++) {
      const int expected = i < length ? (block * (length + 3) + i) * ranks + previous_rank() + 1 : 0;
      if (in[block * (length + gap) + i] != expected) CHECK_EQUAL(in[block * (length + gap) + i], expected);
    }
  }
  free(out);
  free(in);
  MPI_Type_free(&sent);
  MPI_Type_free(&received);
}

static void strided_types(void) {
  // Fewer runs than a vector may have and more, in each tier.
  static const int kShapes[][2] = {{2, 3}, {4, 500}, {4, 20000}, {8, 5000}, {9, 5000}, {1000, 1}, {3000, 7}};
  for (size_t i = 0; i < sizeof kShapes / sizeof *kShapes; i++) {
    exchange_strided(kShapes[i][0], kShapes[i][1], 0);
    exchange_strided(kShapes[i][0], kShapes[i][1], 5);
  }
}

struct Particle {
  char kind;
  double position[3];
  int not_sent;
  short charge;
};

static void structure_types(void) {
  enum { kCount = 3000 };
  const int lengths[3] = {1, 3, 1};
  const MPI_Aint offsets[3] = {offsetof(struct Particle, kind), offsetof(struct Particle, position),
                               offsetof(struct Particle, charge)};
  const MPI_Datatype members[3] = {MPI_CHAR, MPI_DOUBLE, MPI_SHORT};
  MPI_Datatype fields;
  MPI_Datatype particle;
  MPI_Type_create_struct(3, lengths, offsets, members, &fields);
  MPI_Type_create_resized(fields, 0, sizeof(struct Particle), &particle);
  MPI_Type_commit(&particle);

  struct Particle* particles = new_zeroed(kCount * sizeof *particles);
  for (int i = 0; i < kCount; i++) particles[i] = (struct Particle){(char)rank, {i, rank, -i}, rank, (short)(i + rank)};
  const int source = previous_rank();
  MPI_Sendrecv_replace(particles, kCount, particle, next_rank(), 2, source, 2, world, MPI_STATUS_IGNORE);
  for (int i = 0; i < kCount; i++) {
    const struct Particle* got = &particles[i];
    CHECK(got->kind == source && got->charge == i + source && got->not_sent == rank);
    CHECK(got->position[0] == i && got->position[1] == source && got->position[2] == -i);
  }
  free(particles);
  MPI_Type_free(&particle);
  MPI_Type_free(&fields);
}

const struct Case kDatatypeCases[] = {CASE(strided_types), CASE(structure_types), {NULL, NULL}};
