from tests.pages import pages_of

test_the_manuals_code_runs = pages_of("pydantic_ai")
