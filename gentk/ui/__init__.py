"""`gentk serve`: a Gradio web UI that is generated from the declarations of plugins."""
