"""The refiner: one network call that makes a decoded picture look like the real ones of its destination."""
