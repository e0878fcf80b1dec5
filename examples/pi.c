// pi.c
#include <stdio.h>

int main(void) {
    const long steps = 2000000000;
    double sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (long step = 0; step < steps; step++) {
        double x = (step + 0.5) / steps;
        sum += 4 / (1 + x * x);
    }
    printf("pi is %.6f\n", sum / steps);
}
