"""AG-UI, the protocol of chat front ends. docs/ag-ui.md is its manual."""
