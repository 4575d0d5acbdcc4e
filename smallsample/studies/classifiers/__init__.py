"""The `classifiers` study type: learning curves of classifiers on small training sets."""
