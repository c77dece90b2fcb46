"""The steps that the workflows call through action.yml. They are not for use on their own."""
